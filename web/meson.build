web_assets = custom_target('assets.c',
  input: 'bundle.js',
  output: 'assets.c',
  depfile: 'assets.d',
  depend_files: ['install.sh', 'package-lock.json', 'tsconfig.json'],
  command: [find_program('node'), '@INPUT@', '@OUTPUT@', '@DEPFILE@'])
web = declare_dependency(link_with: static_library('web', web_assets, include_directories: root))
