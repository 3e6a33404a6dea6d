# A session with a process source must link statically. Nothing defines the wrappers, so this link
# fails once a session needs TLS, a resolver, NSS, iconv or dlopen.
static_only = ['-Wl,-u,session_start', '-Wl,-u,sessions_attach']
foreach symbol : ['SSL_new', 'SSL_CTX_new', 'getaddrinfo', 'uv_getaddrinfo', 'getpwnam_r',
                  'getpwuid_r', 'iconv_open', 'dlopen']
  static_only += '-Wl,--wrap=' + symbol
endforeach

unit_tests += [
  ['home/test_frames', stream],
  ['home/test_multiplexer', home],
  ['home/test_process', declare_dependency(dependencies: home, link_args: static_only)],
  ['home/test_session', stream],
]
