base_sources = files(
  'base64.c',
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
base = declare_dependency(
  link_with: static_library('base', base_sources, dependencies: base_needs),
  dependencies: base_needs)
