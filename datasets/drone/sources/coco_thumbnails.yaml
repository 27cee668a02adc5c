repository: hai4h/cnn-edge-detection
commit: e047114e2d46648f1c084286f37f76513fe001c2
description: Harbors, marinas and anchorages from the COCO 2017 training set, many from an elevated viewpoint. This copy
  is resized to 256 x 256 pixels, which changes the aspect ratio.
credit: COCO 2017, Lin et al.; Flickr photographers.
terms: The photos are subject to Flickr's terms of use and to individual licenses, some non-commercial; the COCO annotations
  that guided the labels are CC BY 4.0.
