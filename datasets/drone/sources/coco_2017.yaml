repository:
- Obmutescence/COCO-MINI
- Tdzdele/COCO3200-Dataset
- co24428/mAP
- dyuan459/Efficient-Robust-Object-Detection-1
- minto5z/coco_yolo
commit:
- 17d4773ffd251fff08d0711db27bea89e540295a
- 8c71cffadeabf64703f633788732293253070d7c
- 60641a1f10c53c3be11fe322282f6b98a6309749
- c30035c0ec3667955ef8f9af882fbfdbb30dc0b8
- 4715f5ca05a6ffc148d4c4e5b0a131663655f2be
description: Photos of harbors, anchorages, rivers and single vessels, mostly seen from the shore or a bridge.
credit: COCO 2017, Lin et al.; Flickr photographers.
terms: The photos are subject to Flickr's terms of use and to individual licenses, some non-commercial; the COCO annotations
  that guided the labels are CC BY 4.0.
