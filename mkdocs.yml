site_name: graphc
nav:
  - Tutorial: index.md
  - Recipes: recipes.md
  - Use:
      - Coming from Theano: theano.md
      - Coming from NumPy or JAX: numpy-and-jax.md
      - PyMC: pymc.md
      - Calling from C: exporting.md
      - Array functions: array-functions.md
      - Fourier transforms: fft.md
      - Batching: batching.md
      - Inspecting graphs: inspecting.md
      - Writing an op or a rule: extending.md
      - Devices and kernels: devices.md
      - GPUs: gpu.md
      - Saving: saving.md
      - Dask: dask.md
  - Reference:
      - API: api.md
      - Settings: settings.md
      - Platforms: platforms.md
      - The built-in rules: rule-table.md
      - What runs where: op-table.md
  - About:
      - Performance: performance.md
      - Guarantees: guarantees.md
      - Architecture: architecture.md
theme:
  name: mkdocs
  highlightjs: false
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
