repository: smhassanerfani/atlantis
commit: 63c4d8fb46b0cde2445966714525b9a77d2fd267
description: Flickr photos of boats and ships, mostly from the shore, selected by their semantic masks.
credit: ATLANTIS, Erfani et al., 2022.
terms: Creative Commons or US government photos; the repository states no license.
