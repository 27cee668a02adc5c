repository:
- 3lyachting/v2
- ALPHA-DEV-BLOCKCHAIN/Yacht
- AkaSama26/egadisailing
- Fatima-9/sailinglocFront
- IBRAHIM-rgf/Qualityacht
- IUSDS/kokomoyachtclub
- KingBodhi/youssef-yachts-web
- Laykajenta/TalvikBaatforening
- LuckyFuZsion/sharkys
- Spilden/os-batklubb
- This-Marinov-guy/exelero-yachting
- captainclarkhaley/haleyyachts-website
- clnbrns/lndmrk-drone
- dvdmnc/YachtingConseil
- edwin-ah/munkedals_batklubb
- erdincpulat-del/albatros-sailing
- faraway-yachting/phuket-sailing
- forelandmarine/website
- gabrielepiccinnu/yacht-club-olbia-wordpress-theme
- git-hubbest/robbies-marina-web-project
- grahamchuter-debug/caribbean-shore-excursions
- grahamchuter-debug/portofino-shore-excursions
- masterxamss/port-de-plaisance
- mtsweir/luxury-yacht-charter-group
- nickcoyne/maraetai-sailing-club
- sailinglocmarcabrahamcohenpatr-ops/Sailingloc-front
- sidykeita/SailingLoc
- simonboasaeter/mosjoenbaatforening
- tkavasoglu-cloud/freyayachting
commit:
- 5bcd23a2d542482e2d40d0f08d56d3efb99719b3
- 48507b38bb37c03cb25838af92cfcf8d59f77dd5
- 841f92303baf9d1a7d3e39603568588e35a790d9
- 595fc4fcbc21d0f797e7260184292618faa70a2e
- 395bad1bf966fc96643c240f972e441dbdfaa490
- 094489579dabea06190fb1230a74199007e11868
- 40d376b84f08853057fbd04c038574b6536931d8
- d6234aa5913cc8574e4b9c3201056f1f09d86784
- c3244cabfa17241a499dd38af77ea7c60da9fd9c
- 341edeca5d579efd65f4d6e04e52856525dcf4e6
- 53f3499bb9dd682ccf69807f99a7894800ebab41
- e9066bd300dd448695c2a4b92dbe8f1486e483de
- e7d58b63d468b34c813f8469598166381f8a2050
- af4067a4520e8c3506363c1dbff623d7e298bf96
- 416b6341659951ffeb91bf0b576c28bedb27b5c6
- b34adc572e03ace65dc83c76333c349a68674302
- a0bdd49326652ffbe6fa68b5a8bbe0e77699c2a7
- 369d76b5af5821ff5b5770ca116f72d8a94e6b52
- e10c71af732bdce9fd79aa31e0e4be5193c987b1
- 50e7c4d50035778c2983c97fe2a45980ac3da868
- 4817dd860cc2839470b4c9ea8bac60dc1808b13b
- 49748a6c6def86ca415f730b3c08ec4fafb9851f
- ce5d21466a3a6e9a64c74ab4b2e43410e881f955
- d0834f947c4801dd573ebfccdae48dc1ee375762
- c1fa9935a5404fbc24838f97763fe11c290dbe8a
- 9afeed0f3f01ada7c13e6a661098b2350e8b58c8
- 450411d01c1b33fd26e5dd5e42559edf3724ae9c
- e950482d73b3ee3f49b3a2eb2f7c46bc88fbc02d
- 908b6d3d084415f85a0693e265c41d0aecb19559
description: Photos and video frames of marinas, small harbors, moorings and anchorages from boat club, charter and travel
  websites, mostly oblique views from a drone or a hillside. Unlabeled. Distant rows and boats in storage are ignored
  regions. Site names come from the file names or the appearance.
credit: The owners of the listed repositories and their photographers.
terms: none stated; website photos whose origin is mostly not stated. Some file names indicate Pexels or Unsplash.
