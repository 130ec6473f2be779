name: bai_min
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.6
  - transformers>=5.3
  - matplotlib-base>=3.8
  - pandas>=2.2
  - charset-normalizer>=3.4
  - filelock
  - huggingface_hub
  - jinja2
  - numpy
  - safetensors
  - tqdm
  - openpyxl
  - pyarrow
  - accelerate
  - datasets
  - polars
  - jupyter
  - pytest
  - pip
  - pip:
      - --editable .
