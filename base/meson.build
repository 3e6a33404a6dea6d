base_sources = files(
  'buf.c',
  'clock.c',
  'process_limits.c',
  'error.c',
  'file.c',
  'format.c',
  'id.c',
  'log.c',
  'loop.c',
  'memory.c',
  'quota.c',
  'record.c',
  'text.c',
  'tree.c',
  'vec.c',
)
base_needs = [declare_dependency(include_directories: root), uv, jansson, openssl]
# base64.c and sha256.c need OpenSSL, and library.c a loader, so they are not in the list above, which the shim compiles too.
base = declare_dependency(
  link_with: static_library('base', base_sources, 'base64.c', 'library.c', 'sha256.c', dependencies: base_needs),
  dependencies: base_needs)
