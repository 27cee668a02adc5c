repository: Irikos/rip_currents
commit: d8f85f29f286a932048e5692e60e00708838f51b
description: Overhead images of surf and beaches from the benchmark's training data, with no boats.
credit: Rip current segmentation benchmark, Dumitriu et al., 2023.
terms: None stated.
