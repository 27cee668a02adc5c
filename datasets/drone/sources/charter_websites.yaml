repository:
- KingBodhi/youssef-yachts-web
- MarianoFfonseca/smcatamaranswithvite
- ScaleX-Dev/Magnate-yachts
- awaheed12/halayachts
- captainclarkhaley/haleyyachts-website
- cgray787/GrayYachts.com
- d3v3lop3r1/luxury-yacht-charter
- fyiyachts/FYI-website
- gbiniaris13/george-yachts
- gvaldeztttt-spec/punta-cana-yacht-chartering
- kkhakhkhar24-coder/Emerald-Yachts
- Maui88Vic/desolation-sound-yacht-charters
- givenloyiso/vanquishyachts
- kaloyanDimitrov5/kavala-yacht-charter
- AndrewKulagin/GATI-Boat-Tours
- CosynkAI/catamaran-cruise-nhatrang
- brainaxe1995/dubai-yachts-en
- fatihtunali/holidayyachts
commit:
- 40d376b84f08853057fbd04c038574b6536931d8
- eed93243330ba68bb789fa29a28eb1c9470d102f
- d4dcb9bdccf40d438ad2db832d48ecf067ca24c9
- 50beb334cb273a7cce636a5e7a19d7462d8555d5
- e9066bd300dd448695c2a4b92dbe8f1486e483de
- 704be21e6c067a3a795874370adc922ea837b937
- 53f497e8b683c8c2f373ca62c5beb551f6cfceca
- 01327190b695bdb0cc9d19bf72939b5cf1afb260
- b41bd4a4eab0aba02fbb8ad7e353db1b7c9300de
- 381bb9b50117b12694aa8966de172de94e558489
- a74b5d7f9537d53edb74b0f5a8641dd03ac0c094
- 17df6176f5067e89b781283ffd362346ef0cec82
- b9349514f375933398966526ae72e6dae543f70e
- 02c327544e6762b13f246e020ddf64befa236b5f
- 0c36c5916e69af5d7f6bc4ee12c0b0064792a463
- ed41f0e3b859024bb2527ae1cb68b259cb5c68ac
- fabfc6633ad2182cb92392d0f9ca08b71bd2f797
- a408eb7cfc934a704c347fca8f7ca3db072be42a
description: 'Drone and boat-level photos from yacht charter and cruise websites (Florida, Adriatic, Greece, Dominican
  Republic, Dubai, rivers): mostly one large motor yacht, speedboat or catamaran, often with a wake. Unlabeled.'
credit: The owners of the listed repositories and their photographers.
terms: none stated; website photos whose origin is not stated.
