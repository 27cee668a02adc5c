repository: MucaMuci/YOLOv4-boat-detection
commit: 6c016031cfb71c7e5bac54b8594df4a67065b0f0
description: >-
  Frames of two drone videos of the ferry port and marina of Split, Croatia, from the horizon down to about 45
  degrees. Distant or blurred marina rows are ignored regions.
credit: MucaMuci. The origin of the videos is not stated.
terms: None stated.
