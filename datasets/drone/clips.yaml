# Real video clips for scoring surveys. The videos stay in their source repositories.
#
# role: `development` clips may be used for tuning; `test` clips only for the final score. Train on neither.
# first_frame, last_frame: the inclusive range of one continuous shot, as 0-based decoded frame indices of the file.
# prominent_vessels: must each be listed once. Each is whole, unoccluded and at least 4% of the frame width long in
#   some labeled frame.
# minor_vessels: small, cropped, occluded or uncertain; may be listed or not. A plural name marks an inseparable group.
# positions: {frame index: [center_x_px, center_y_px, length_px]} of the visible part, in a frame of the given size.
#   They are model-labelled from visual inspection of the frames, without a detector, and are approximate.
clips:
  - name: open_sea
    role: test
    repository: CamSouza13/32-north-expeditions
    commit: 2a439734acb8cef02b5a610d84d39abce63854a1
    path: sea.mp4
    first_frame: 0
    last_frame: 200
    size: [3840, 2160]
    view: low
    credit: Published by CamSouza13; the site credits its stock footage to Mixkit and Pexels.
    terms: None stated.
    description: A red sailboat motors across calm water toward an anchored white yacht.
    prominent_vessels:
      - name: red sailboat
        positions:
          0: [2004, 1212, 234]
          67: [2028, 1200, 276]
          134: [1908, 1218, 336]
          200: [1818, 1296, 432]
      - name: white yacht
        positions:
          67: [66, 960, 138]
          134: [120, 888, 240]
          200: [276, 798, 468]
    minor_vessels:
      - name: dinghy
        positions:
          0: [234, 1050, 48]
          67: [432, 966, 48]
          134: [546, 900, 54]
          200: [810, 822, 66]
      - name: distant sail
        positions:
          0: [2970, 654, 24]
          67: [3450, 540, 24]
      - name: distant boat
        positions:
          67: [210, 600, 24]
          134: [588, 486, 30]
          200: [1134, 366, 30]

  - name: surfers
    role: development
    repository: CamSouza13/32-north-expeditions
    commit: 2a439734acb8cef02b5a610d84d39abce63854a1
    path: surf.mp4
    first_frame: 0
    last_frame: 239
    size: [3840, 2160]
    view: low
    credit: Published by CamSouza13; the site credits its stock footage to Mixkit and Pexels.
    terms: None stated.
    description: Two surfers and breaking waves, with no vessel. Probably filmed from the shore.
    prominent_vessels: []
    minor_vessels: []

  - name: waterway_launch
    role: test
    repository: DevikaUk/vehicle-explorer-app
    commit: fd93a32198813e95a2ffc76303643680e2096581
    path: public/boat.mp4
    first_frame: 0
    last_frame: 570
    size: [640, 360]
    view: oblique
    credit: Published by DevikaUk; the videographer is not identified.
    terms: None stated.
    description: >-
      A launch with a long wake passes close to the camera, which turns to follow it. A bridge and docks are behind
      it.
    prominent_vessels:
      - name: launch
        positions:
          0: [236, 124, 76]
          81: [242, 113, 132]
          163: [224, 124, 265]
          326: [162, 135, 324]
          407: [225, 108, 142]
          489: [253, 153, 68]
          570: [246, 156, 42]
    minor_vessels:
      - name: distant moored boats
        positions:
          0: [440, 51, 36]
      - name: boat at the far quay
        positions:
          489: [176, 73, 36]
          570: [254, 98, 36]
      - name: small boat at the far quay
        positions:
          489: [229, 73, 12]
          570: [296, 100, 12]
      - name: boat beyond the bridge
        positions:
          489: [65, 67, 30]
          570: [150, 92, 26]

  - name: cruise_ship
    role: development
    repository: DevikaUk/vehicle-explorer-app
    commit: fd93a32198813e95a2ffc76303643680e2096581
    path: public/ship.mp4
    first_frame: 0
    last_frame: 826
    size: [640, 360]
    view: oblique
    credit: Published by DevikaUk; the videographer is not identified.
    terms: None stated.
    description: >-
      The camera flies over a cruise ship from bow to stern, in haze. The ship extends beyond the frame after about
      frame 300.
    prominent_vessels:
      - name: cruise ship
        positions:
          0: [293, 132, 135]
          118: [302, 158, 178]
          236: [320, 195, 260]
          354: [335, 225, 370]
          472: [305, 200, 380]
          590: [232, 205, 335]
          708: [120, 250, 245]
    minor_vessels:
      - name: ferry
        positions:
          0: [78, 149, 13]
          118: [20, 178, 18]
      - name: speedboat
        positions:
          0: [579, 147, 17]
      - name: distant sail
        positions:
          0: [534, 86, 6]
          118: [541, 89, 6]
          236: [552, 79, 7]
          354: [567, 40, 8]

  - name: strait_tanker
    role: test
    repository: cj-19/siteweb-maritime
    commit: a0f100a46987f51de789732a2bab8ab22390cc18
    path: boat.mp4
    first_frame: 0
    last_frame: 299
    size: [1920, 1080]
    view: oblique
    credit: Published by cj-19; the videographer is not identified.
    terms: None stated.
    description: A tanker with a bow wave and a ferry pass in a strait. More ferries are moored along a quay.
    prominent_vessels:
      - name: tanker
        positions:
          0: [843, 540, 360]
          100: [825, 564, 390]
          200: [801, 594, 438]
          299: [786, 624, 516]
      - name: ferry
        positions:
          0: [1350, 495, 126]
          100: [1278, 471, 123]
          200: [1191, 450, 123]
          299: [1095, 432, 123]
      - name: large red moored ferry
        positions:
          0: [1872, 363, 96]
          100: [1764, 336, 96]
          200: [1644, 315, 93]
          299: [1521, 294, 93]
    minor_vessels:
      - name: small red moored ferry
        positions:
          0: [1779, 279, 66]
          100: [1662, 261, 66]
          200: [1536, 246, 66]
          299: [1401, 231, 66]
      - name: white moored ferry
        positions:
          0: [1806, 321, 63]
          100: [1692, 300, 63]
          200: [1569, 279, 63]
          299: [1443, 261, 63]
      - name: blue moored ferry
        positions:
          0: [1776, 174, 78]
          100: [1641, 159, 75]
          200: [1494, 144, 72]
          299: [1344, 132, 72]
      - name: distant ferry
        positions:
          0: [1509, 150, 42]
          100: [1377, 141, 39]
          200: [1239, 135, 39]
          299: [1095, 129, 39]
      - name: distant launch
        positions:
          0: [1644, 147, 27]
          100: [1506, 138, 27]
          200: [1362, 129, 24]
          299: [1212, 120, 24]
      - name: ferry at the left
        positions:
          0: [174, 132, 54]
          100: [15, 144, 30]
      - name: distant moored boats
        positions:
          0: [1884, 126, 72]
          100: [1740, 108, 84]
          200: [1578, 96, 84]
          299: [1419, 84, 84]
      - name: farthest moored ferry
        positions:
          100: [1785, 81, 78]
          200: [1617, 66, 78]
          299: [1446, 54, 78]

  - name: turning_launch
    role: development
    repository: oceanyatchregistration-ui/ocean-yacht-registration
    commit: f3cb4c04425ed00686030224317422f6c01982e4
    path: public/media/hero-yacht-01.mp4
    first_frame: 0
    last_frame: 175
    size: [1920, 1080]
    view: nadir
    credit: Published by oceanyatchregistration-ui; the videographer is not identified.
    terms: None stated.
    description: A launch turns in a circle, with a bright wake and sun glint.
    prominent_vessels:
      - name: launch
        positions:
          0: [897, 681, 141]
          58: [816, 507, 147]
          117: [840, 321, 150]
          175: [960, 177, 147]
    minor_vessels: []

  - name: exuma_piers
    role: test
    repository: Ujjwal-9027/exuma-yacht-club
    commit: a05dca53f1ccc874d52a2960d7048d03f91b27df
    path: public/videos/EYC-Hero-lite.mp4
    first_frame: 59
    last_frame: 114
    size: [1280, 720]
    view: oblique
    credit: Published by Ujjwal-9027; the videographer is not identified.
    terms: None stated.
    description: >-
      Boats at a yacht club, with empty piers, piles, a breakwater and a house. The colors are strongly saturated.
    prominent_vessels:
      - name: blue deck boat
        positions:
          59: [716, 314, 112]
          77: [710, 316, 114]
          96: [704, 318, 118]
          114: [700, 322, 122]
      - name: dark catamaran
        positions:
          59: [1028, 196, 144]
          77: [1036, 198, 146]
          96: [1046, 198, 148]
          114: [1054, 200, 152]
      - name: white runabout
        positions:
          59: [1222, 478, 108]
          77: [1236, 490, 88]
          96: [1252, 512, 58]
          114: [1266, 532, 28]
    minor_vessels:
      - name: near motor yacht
        positions:
          59: [1226, 240, 114]
          77: [1232, 244, 100]
          96: [1238, 246, 88]
          114: [1244, 250, 76]
      - name: far motor yacht
        positions:
          59: [1222, 154, 120]
          77: [1226, 152, 112]
          96: [1230, 152, 104]
          114: [1234, 150, 96]
      - name: anchored sailboat
        positions:
          59: [1038, 84, 44]
          77: [1042, 84, 44]
          96: [1044, 82, 46]
          114: [1048, 82, 46]
      - name: anchored boat 1
        positions:
          59: [1132, 60, 28]
          77: [1136, 60, 28]
          96: [1138, 60, 28]
          114: [1140, 58, 28]
      - name: anchored boat 2
        positions:
          59: [1106, 50, 20]
          77: [1108, 50, 20]
          96: [1110, 48, 20]
          114: [1112, 48, 20]
      - name: anchored boat 3
        positions:
          59: [1060, 70, 14]
          114: [1068, 68, 14]
      - name: anchored boat 4
        positions:
          59: [972, 62, 12]
          114: [978, 60, 12]
      - name: anchored boat 5
        positions:
          59: [904, 50, 16]
          114: [908, 48, 16]
      - name: boat at the far pier
        positions:
          59: [34, 66, 40]
          114: [24, 64, 40]

  - name: marbella_cruiser
    role: development
    repository: devglobalxxx/boat-rental-marbella
    commit: 3eb6b0666a99e44f21df4aeb832b266db6fd91c5
    path: site/video/azimut-39-cruising.mp4
    first_frame: 0
    last_frame: 360
    size: [960, 540]
    view: low
    credit: Published by devglobalxxx; the videographer is not identified.
    terms: None stated.
    description: The camera circles the bow of a motor cruiser at speed, with a wide wake.
    prominent_vessels:
      - name: motor cruiser
        positions:
          0: [423, 304, 267]
          120: [550, 318, 188]
          240: [694, 288, 195]
          360: [786, 261, 237]
    minor_vessels:
      - name: ship on the horizon
        positions:
          240: [9, 86, 20]
          360: [528, 87, 21]

  - name: rafted_yachts
    role: test
    repository: ghaplebaz/yachtz-v1
    commit: 205a9bc11658829178eb4c1c8031ac7f0218ab12
    path: assets/video/yacht-aerial.mp4
    first_frame: 0
    last_frame: 287
    size: [600, 800]
    view: nadir
    credit: Published by ghaplebaz; the videographer is not identified.
    terms: None stated.
    description: The camera climbs above a motor yacht with a tender alongside.
    prominent_vessels:
      - name: motor yacht
        positions:
          0: [278, 468, 546]
          96: [286, 464, 512]
          192: [286, 462, 480]
          287: [296, 460, 452]
      - name: tender
        positions:
          0: [358, 336, 258]
          96: [358, 340, 242]
          192: [356, 346, 226]
          287: [362, 352, 214]
    minor_vessels: []

  - name: container_port
    role: development
    repository: Haul247-Tech/haul247-website-2026-04
    commit: 37d624ca82a4d0c3f18953fe62bfcd4625f2f4ed
    path: public/videos/port.mp4
    first_frame: 0
    last_frame: 389
    size: [960, 540]
    view: low
    credit: Published by Haul247-Tech; the videographer is not identified.
    terms: None stated.
    description: A moored vehicle carrier, gantry cranes and a pier at dusk.
    prominent_vessels:
      - name: vehicle carrier
        positions:
          0: [423, 268, 195]
          130: [399, 272, 212]
          260: [368, 274, 222]
          389: [338, 279, 231]
    minor_vessels:
      - name: container ship behind the cranes
        positions:
          0: [690, 270, 186]
          130: [698, 274, 186]
          260: [711, 280, 183]
          389: [730, 285, 180]
      - name: white ship behind the cranes
        positions:
          0: [879, 262, 93]
          130: [879, 266, 93]
          260: [870, 268, 93]
          389: [858, 272, 90]
      - name: dark ship at the right
        positions:
          0: [945, 268, 30]
          130: [945, 270, 30]
          260: [939, 272, 42]
          389: [930, 273, 60]
