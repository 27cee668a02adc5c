repository: npanuhin/Bing-Wallpaper-Archive
commit: d0bd44a6f33a61e08fd5610699f4ec209cafa408
description: Aerial and elevated photos of harbors, anchorages, regattas and rivers at many sites, from an archive of
  Bing homepage images. Model-labelled.
credit: The photographers and agencies in the metadata of the archive published by npanuhin.
terms: Copyrighted stock photos; no license is stated for the images.
