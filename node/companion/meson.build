node_sources += files(
  'calls.c',
  'companion.c',
  'task_folder.c',
)
