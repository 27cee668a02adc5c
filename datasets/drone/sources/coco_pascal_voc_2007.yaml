repository: xuyou1377/SpectrumWaterfall
commit: 81b7a8da87f0ce8c1d01c920dda5f8b5ed98b7f5
description: Photos of boats and ships, mostly seen from the shore, without the duplicates of `pascal_voc`.
credit: Pascal VOC 2007, Everingham et al.; Flickr photographers.
terms: None stated in this copy; the photos are subject to Flickr's terms of use.
