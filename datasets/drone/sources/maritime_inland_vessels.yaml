repository: SuryaaVadachennimalaiSelvaraj/Machine-Learning-for-IWT-Ship-Traffic-Analysis-Object-Detection-vs.-AIS-Data-
commit: 17113c9dd11931e28f68b5e8cbe02bbe6dabe6d1
description: >-
  Photos of river tankers and barges from an elevated viewpoint.
credit: >-
  The Roboflow export "Inland vessel", published by SuryaaVadachennimalaiSelvaraj; the photographers are not stated.
terms: The export states CC BY 4.0; the rights to the photos are not stated.
