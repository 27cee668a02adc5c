repository:
- CamSouza13/32-north-expeditions
- gbiniaris13/george-yachts
- fyiyachts/FYI-website
- kaloyanDimitrov5/kavala-yacht-charter
- aylisrg/imperialyachting.com
- IBRAHIM-rgf/Qualityacht
- This-Marinov-guy/exelero-yachting
- DevikaUk/vehicle-explorer-app
- ghaplebaz/yachtz-v1
- Haul247-Tech/haul247-website-2026-04
commit:
- 2a439734acb8cef02b5a610d84d39abce63854a1
- b41bd4a4eab0aba02fbb8ad7e353db1b7c9300de
- 01327190b695bdb0cc9d19bf72939b5cf1afb260
- 02c327544e6762b13f246e020ddf64befa236b5f
- 4d21a0df4f8b49158761b0fc044218c79d6e1482
- 395bad1bf966fc96643c240f972e441dbdfaa490
- 53f3499bb9dd682ccf69807f99a7894800ebab41
- fd93a32198813e95a2ffc76303643680e2096581
- 205a9bc11658829178eb4c1c8031ac7f0218ab12
- 37d624ca82a4d0c3f18953fe62bfcd4625f2f4ed
description: 'Frames of aerial video clips from websites: launches with wakes, anchored yachts and anchorages, and
  boatless coasts, surf and truck parks.'
credit: The owners of the listed repositories. Several clips are stock footage whose authors are not named.
terms: None stated for the videos.
