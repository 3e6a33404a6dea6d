project('orch', 'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=release', 'b_pie=true'])

cc = meson.get_compiler('c')
has_agent = get_option('agent').allowed()
if has_agent
  c_args = ['-DHAS_AGENT=1', '-D_GNU_SOURCE']
elif host_machine.system() == 'linux'
  # POSIX, and what the BSDs have too. Other systems show that much unasked.
  c_args = ['-DHAS_AGENT=0', '-D_XOPEN_SOURCE=700', '-D_DEFAULT_SOURCE', '-D__STDC_WANT_LIB_EXT2__=1']
else
  c_args = ['-DHAS_AGENT=0']
endif
c_args += [
  '-DORCH_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
  '-Wno-unused-parameter', # callbacks have fixed signatures
  '-fstack-protector-strong',
]
fortify_args = ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=3'] # some compilers define it themselves
add_project_arguments(c_args, language: 'c')
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments(
    fortify_args,
    cc.get_supported_arguments(
      '-fstack-clash-protection', '-fcf-protection=full', '-mbranch-protection=standard'),
    language: 'c')
endif
add_project_link_arguments(cc.get_supported_link_arguments('-Wl,-z,relro,-z,now'), language: 'c')

root = include_directories('.')
uv = dependency('libuv')
jansson = dependency('jansson')
openssl = dependency('openssl', version: '>=3.0')
msgpack = dependency('msgpack', 'msgpack-c')
pcre2 = dependency('libpcre2-8', static: has_agent) # as below
http_parser = cc.find_library('http_parser', has_headers: 'http_parser.h')
cc.has_header('utlist.h', required: true)
cc.has_header('bsd/sys/tree.h', required: not cc.has_header('sys/tree.h'))
if has_agent
  sqlite = dependency('sqlite3')
  seccomp = dependency('libseccomp')
  cc.has_header('vterm.h', required: true)
  # Static, so that no command pays for loading them.
  nghttp2 = dependency('libnghttp2', static: true)
  protobuf_c = dependency('libprotobuf-c', static: true)
  lws = dependency('libwebsockets', version: '>=4.1')
  # The name to load it by at run time, which differs for each version of its headers.
  lws_soname = run_command('readlink', lws.get_variable('libdir') / 'libwebsockets.so',
                           check: true).stdout().strip()

  protoc_outputs = ['@BASENAME@.pb-c.c', '@BASENAME@.pb-c.h']
  protoc_command = [find_program('protoc-c'), '--proto_path=@SOURCE_ROOT@',
                    '--c_out=@BUILD_ROOT@', '@INPUT@']
  generated = []
endif
cmocka = dependency('cmocka', required: get_option('tests'))

# Each folder is a library that may use only those before it.
subdir('base')
subdir('hcl')
subdir('model')
subdir('auth')
subdir('net')
subdir('mux')
subdir('rpc')
subdir('http')
subdir('copy')
subdir('home')
if has_agent
  subdir('shim')
endif
subdir('stream')
subdir('store')
if has_agent
  subdir('web')
  subdir('gateway')
  subdir('node')
endif
subdir('cli')

if not has_agent
  # Elsewhere the loader does not look where packages put the libraries that are loaded on demand.
  rpath = []
  foreach name : host_machine.system() == 'linux' ? [] : ['libarchive', 'libssh']
    rpath += dependency(name).get_variable('libdir')
  endforeach
  executable('orch', 'cli/main.c',
             dependencies: [cli, dependency('dl'), dependency('iconv'), dependency('threads')],
             build_rpath: ':'.join(rpath), install_rpath: ':'.join(rpath), install: true)
  subdir_done()
endif

alias_target('generated', generated) # what static analysis needs before it can read the sources
# The tests start orch many thousands of times, and these flags halve a sanitized start.
start_args = []
if get_option('b_sanitize') != 'none' and cc.get_id() == 'gcc'
  start_args = ['-no-pie', '-static-libasan', '-static-libubsan']
endif
orch = executable('orch', 'cli/main.c', dependencies: cli, link_args: start_args, install: true)
subdir('docs')
subdir('packaging')

if cmocka.found()
  # The same orch, except that it ships the sanitized shim.
  executable('orch-sanitized-shim', 'cli/main.c', sanitized_shim_table, dependencies: cli,
             link_args: start_args)
  # Never built: it tells clang-tidy how to read the files that only a client build has.
  static_library('client_only', 'cli/agent/left_out.c', 'net/socket_posix.c', dependencies: base,
                 build_by_default: false)
  subdir('tests/unit')
  subdir('tests/fuzz')
endif
