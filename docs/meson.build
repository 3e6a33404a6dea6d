man_page = find_program('man_page.py')

custom_target('orch.1',
  input: 'orch.1.in',
  output: 'orch.1',
  command: [man_page, 'commands', '@INPUT@', orch],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man1')
custom_target('orch.hcl.5',
  input: 'configuration.md',
  output: 'orch.hcl.5',
  command: [man_page, 'settings', '@INPUT@'],
  capture: true,
  install: true,
  install_dir: get_option('mandir') / 'man5')

# Laid out as in the source, so that the links between them hold.
docdir = get_option('datadir') / 'doc/orch'
install_data('../README.md', '../CHANGELOG.md', install_dir: docdir)
install_subdir('../examples', install_dir: docdir)
install_subdir('../docs', install_dir: docdir,
  exclude_files: ['meson.build', 'man_page.py', 'orch.1.in'])
