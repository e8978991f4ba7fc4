PostProcess:
  Topk:
    label_list:
    - red
    - green
    - <b>blue</b>
    topk: 2
PreProcess:
  transform_ops:
  - ResizeImage:
      resize_short: 32
  - CropImage:
      size: 24
  - NormalizeImage:
      mean:
      - 0
      - 0
      - 0
      order: ''
      scale: 1./255.
      std:
      - 1
      - 1
      - 1
  - ToCHWImage: null
