repository: gopichand7202/ship_dataset2
commit: 179196e5b24f0aeed8f40edeb8e8a7d58c85b1dd
description: >-
  Web photos and shore video frames from Roboflow exports, with ships, ferries and tugs in ports and anchorages. The
  exports stretched them to a square, and rotated some or added noise. Most are downscaled, because the exports
  enlarged them.
credit: >-
  Roboflow exports collected by gopichand7202; the photographers are not stated.
terms: The exports state CC BY 4.0 or public domain; the rights to the photos are not stated.
