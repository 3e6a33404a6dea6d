datadir = get_option('datadir')

foreach unit : ['orch.service', 'orch-gateway.service']
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system')
endforeach
install_data('orch-tasks.service', install_dir: 'lib/systemd/system')
install_data('orch.sysusers', rename: 'orch.conf', install_dir: 'lib/sysusers.d')
install_data('orch.bash', rename: 'orch', install_dir: datadir / 'bash-completion/completions')
# Debian's zsh looks in a different folder for each prefix.
zsh_folder = get_option('prefix') == '/usr' ? 'vendor-completions' : 'site-functions'
install_data('orch.zsh', rename: '_orch', install_dir: datadir / 'zsh' / zsh_folder)
install_data('orch.fish', install_dir: datadir / 'fish/vendor_completions.d')
