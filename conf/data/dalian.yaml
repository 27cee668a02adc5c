defaults:
  - folder
  - _self_

name: dalian
format: anylabeling
source:
  class_names: [fishing vessel, law enforcement vessel, tug]
  advice: >-
    The Dalian Bay set is private: ask the authors of the YOLO-LFVM paper for it.
    Its directory holds images, each with an X-AnyLabeling JSON file.
