repository: nader-bitstrapped-com/pascal-voc-2012
commit: df6238e6bfa81190a4cd459b53d02d5be0f24e54
description: Photos of cars, buses, trains, airplanes, cyclists and birds, with no boats.
credit: Pascal VOC 2012, Everingham et al.; Flickr photographers.
terms: None stated in this copy; the photos are subject to Flickr's terms of use.
