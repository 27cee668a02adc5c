repository: jeonghyo-0923/UOS_SAR
commit: 9a26aba7e7980a55bfc140aafecb34a6ee941de0
description: >-
  Two Mavic 3 photos of one small boat, from 78 m at a gimbal pitch of -45 degrees.
credit: jeonghyo-0923.
terms: None stated.
