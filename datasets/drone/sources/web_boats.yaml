repository: martineza96/Boat-Classifier
commit: d312becca6dc19dc4787712476a2125ed2e3bb87
description: Web thumbnails of fishing boats, sailboats, tugs, patrol boats, kayaks and ships.
credit: Boat-Classifier, martineza96; collected from Google Images.
terms: None stated.
