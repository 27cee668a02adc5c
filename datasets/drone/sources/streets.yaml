repository: chaizwj/yolov8-tricks
commit: 628d9d25eaf4c024416eff765f6cd81232457792
description: Drone photos of streets, roofs, squares and parked cars, by day and night, with no boats.
credit: VisDrone2019-DET, Zhu et al., Tianjin University.
terms: None stated in this copy; treat as non-commercial.
