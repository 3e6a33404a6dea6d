copy_sources = files(
  'checksum.c',
  'draft.c',
  'holes.c',
  'library.c',
  'overwrite.c',
  'pack.c',
  'unpack.c',
)
if has_agent
  copy_sources += files(
    'sftp_reply.c',
    'sftp_request.c',
    'sftp_server.c',
  )
endif
# Only its headers: library.c loads it, so that no other command pays for that.
copy_needs = [base, dependency('libarchive').partial_dependency(compile_args: true)]
copy = declare_dependency(
  link_with: static_library('copy', copy_sources, dependencies: copy_needs),
  dependencies: copy_needs)
