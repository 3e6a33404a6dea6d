datadir = get_option('datadir')

configure_file(
  input: 'orch.service.in',
  output: 'orch.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/system')
install_data('orch.bash', rename: 'orch', install_dir: datadir / 'bash-completion/completions')
# Debian's zsh looks in a different folder for each prefix.
zsh_folder = get_option('prefix') == '/usr' ? 'vendor-completions' : 'site-functions'
install_data('orch.zsh', rename: '_orch', install_dir: datadir / 'zsh' / zsh_folder)
