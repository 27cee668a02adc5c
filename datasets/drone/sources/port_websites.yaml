repository:
- AGENCIAVCD/Marley-Aluguel-lancha
- chaminda03/srilanka-transfers
- MichaelGevirtz/travel
- pgtsnd/PGTSND-Website
- mansonjb/hotelswithpets
- otouristas/greececyclades
- evanildobarros/gsocial
- moatasim-vc/irish_ports
- jsschrstrcks1/InTheWake
- grahamchuter-debug/villefranche-shore-excursions
- khanhphan2609/phuquocandyou
- RVAparicio/visitilhagrande
- johnda7/phuket-telegram-shop
- Moncito/luwas-travel-app
- Purks1337/phuket-tours
- digitalnativepalawan/sanvic-rebuild
- kondig/Seaspire-Maritime-website
- Vittu005/vpa_web
- Rainbyte-Studio/hellenic-group-company
- Adebogunabdulroheem/nhl
- simonetripodi70-star/gomaltanow
- Mofed95/German_website
- moenavigation/moenavigation
- Sonatgroup/Sonatoffshore-web
- grahamchuter-debug/marseille-shore-excursion
commit:
- 7a22d06f7a7390da4c8228ebe789d81012af6ee5
- b43ea371b17bcaed477acc5019fb4a7c1fbcbde1
- 68f3322c25396c5bfb1c3baa3ffe6fbdd5300edc
- 675e16fdad37e982aec2132a8ac41528a8102cd6
- 448e2cc727bdbe17d69c2936c58a4933e6a3d7a2
- 81a2942c692e6f6bc37c754842697f2133f57977
- bcadab2364e732e36ae69147ec3765f35df23d91
- 7003a5940cb2b9794f7c1e94ab8c0333adb8ab63
- 7570fec623c136fbe6df10f9aaea1d1d0598ea3d
- 87887cd1bed732f5942ba19406f202b2189a6008
- 2d76b883acad1fd9ba949ed6087e77db0c1edd01
- d4854a2fa5309933897814490ba9f86ea5e63f2c
- 7e14de22a1d2d1851f5e4af29f1ec201ba914a73
- 9925e14c5749ec2bb51a0f409e14f6a1bb8074f8
- 043c78e0c58dd09dce98f6ca698f353a3b8a760b
- 4b3e0636e68fab37919e58b8dbf72e7ce493ac28
- 0206f7aca7be8b078906c9f2fd87c3dc01559c60
- 4cb0314d6dce9e2b7ee0eb1759dc483d36b8598c
- bff39e509cc681c95baa3121aabbc5ad43aff29d
- cb034d9877870f6f9f4d164939246f9a0c7ca5b4
- 248c602936f00de149f204482b3d8df0afc42ceb
- a874e278460d9bb04b8ed3c395e104680c7da66c
- bdeff3c346d4a72f600246a5e4da949dfdffbebc
- e3e6bd66e9ad96ffd27ac4e34e2cbb4fb6123465
- 2de0caa245586ed65541a8f30bea94fd5ac90506
description: 'Drone, elevated and shore photos from port, shipping and travel websites: ships at quays, ferries, fishing
  boats and anchored small craft at many sites. Model-labelled.'
credit: The owners of the listed repositories and their photographers.
terms: None verified; website photos, some of them copies of stock or Creative Commons photos.
