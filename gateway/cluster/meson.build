gateway_sources += files(
  'companions.c',
  'forward.c',
  'leader_lock.c',
  'members.c',
  'node_call.c',
  'node_links.c',
  'regions.c',
  'store_partition.c',
  'token_file.c',
)
