# The results that the two papers publish. Percentages are given as fractions.
# A row applies to each variant whose config has the values in `when`.
YOLOSeaShip:
  data: SeaShips(7000), split at random, with FPS on a Quadro RTX 6000
  parameters_per_m: 1048576  # its 5.75 M for YOLOv7-tiny, which has 6,028,518 parameters, shows that its M is 2^20
  tables:
    Table 2:
      experiment: ablation_pfaam
      columns: [precision, recall, mAP50, parameters, gflops, fps]
      rows:
        - {when: {model.name: yolov7_tiny}, values: [0.938, 0.953, 0.971, 5.75, 13.2, 99.80]}
        - {when: {model.name: yolov7_tiny_pconv}, values: [0.944, 0.934, 0.968, 4.78, 10.9, 119.84]}
        - when: &yoloseaship {model.name: yoloseaship, model.loss.box: focal_eiou, model.loss.gamma: 0.4}
          values: [0.948, 0.959, 0.976, 4.78, 10.9, 119.84]
    Table 3:
      experiment: ablation_loss
      columns: [precision, recall, mAP50]
      rows:
        - {when: {model.name: yoloseaship, model.loss.box: iou}, values: [0.939, 0.931, 0.961]}
        - {when: {model.name: yoloseaship, model.loss.box: giou}, values: [0.934, 0.941, 0.968]}
        - {when: {model.name: yoloseaship, model.loss.box: diou}, values: [0.932, 0.948, 0.967]}
        - {when: {model.name: yoloseaship, model.loss.box: ciou}, values: [0.941, 0.942, 0.969]}
        - {when: {model.name: yoloseaship, model.loss.box: eiou}, values: [0.953, 0.941, 0.971]}
        - {when: *yoloseaship, values: [0.948, 0.959, 0.976]}
    Table 4:
      experiment: compare_seaships
      columns: [mAP50, parameters, gflops, fps]
      rows:
        - {when: {model.name: faster_rcnn}, values: [0.850, 39.56, 101.80, 20.40]}
        - {when: {model.name: mask_rcnn}, values: [0.811, 42.00, 148.28, 11.15]}
        - {when: {model.name: ssd}, values: [0.725, 13.11, 15.32, 71.42]}
        - {when: {model.name: yolov3}, values: [0.734, 58.81, 116.26, 66.66]}
        - {when: {model.name: yolov5}, values: [0.954, 34.50, 90.11, 72.61]}
        - {when: {model.name: yolov7}, values: [0.986, 34.82, 102.53, 83.31]}
        - {when: *yoloseaship, values: [0.976, 4.78, 10.9, 119.84]}
  classes:  # Table 1, under the names that the data set's labels use
    when: *yoloseaship
    columns: [precision, recall, mAP50]
    rows:
      ore carrier: [0.945, 0.901, 0.955]
      general cargo ship: [0.958, 0.980, 0.989]
      bulk cargo carrier: [0.934, 0.954, 0.978]
      container ship: [0.989, 0.989, 0.986]
      fishing boat: [0.930, 0.953, 0.970]
      passenger ship: [0.928, 0.979, 0.981]
    all: [0.948, 0.959, 0.976]

YOLO-LFVM:
  data: the private Dalian Bay set, split after augmentation
  parameters_per_m: 1000000
  tables:
    Table 2:
      experiment: ablation_lfvm
      columns: [precision, recall, mAP50, mAP50_95, parameters, gflops]
      rows:
        - &yolov8 {when: {model.name: yolov8n_obb}, values: [0.999, 0.999, 0.995, 0.955, 3.08, 8.4]}
        - {when: {model.name: yolov8n_obb_mnv3}, values: [0.992, 0.998, 0.995, 0.971, 1.21, 2.9]}
        - {when: {model.name: yolov8n_obb_mnv3_akconv}, values: [0.991, 0.996, 0.994, 0.978, 1.18, 2.8]}
        - &lfvm {when: {model.name: yolo_lfvm}, values: [0.992, 0.997, 0.992, 0.972, 1.08, 2.6]}
    Table 3:
      experiment: compare_obb
      columns: [precision, recall, mAP50, mAP50_95, parameters, gflops]
      rows:
        - {when: {model.name: yolov6n_obb}, values: [0.997, 0.991, 0.988, 0.955, 4.17, 11.5]}
        - *yolov8
        - {when: {model.name: yolov10n_obb}, values: [0.998, 0.999, 0.995, 0.982, 2.34, 6.8]}
        - {when: {model.name: yolo11n_obb}, values: [0.999, 0.997, 0.995, 0.991, 2.65, 6.6]}
        - *lfvm
    section 4.5 (its own model, against ten measured vessels):
      experiment: ablation_boxes
      columns: [length_error, beam_error]
      rows:
        - {when: {name: ablation_boxes, model.oriented: true}, values: [0.0267, 0.0328]}
  counts:  # Table 1: train, validation, test
    rows:
      fishing vessel: [17496, 2187, 2187]
      law enforcement vessel: [3664, 458, 458]
      tug: [784, 98, 98]
    images: [4160, 520, 520]
