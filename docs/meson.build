custom_target('orch.1',
  input: 'orch.1.scd',
  output: 'orch.1',
  command: find_program('scdoc', native: true),
  feed: true,
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1')
