repository: ugorjiizu/SRS-Project
commit: 334f32a23a03b9fc90b2edcb143af4d15bb463f0
description: >-
  Nadir and oblique drone video frames of anchored boats, inflatable kayaks, a jet ski, swimmers and surfers, grouped
  into sites by appearance. Paddleboards are ignored regions.
credit: AFO (AGH University of Science and Technology, 2021), in the copy published by ugorjiizu.
terms: None stated in this copy; treat the images as non-commercial.
