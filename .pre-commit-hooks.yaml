- id: trtdoctor
  name: trtdoctor
  description: Checks that TensorRT-LLM engines will load on the servers that are to be deployed.
  entry: trtdoctor check
  language: python
  # The settings name what to check, and an engine can change where no commit shows it.
  pass_filenames: false
  always_run: true
