node_sources += files(
  'csi/controller.c',
  'csi/csi.c',
  'csi/mount_record.c',
  'csi/mount_step.c',
  'csi/mounter.c',
  'csi/plugin.c',
  'csi/prober.c',
  'csi/request.c',
  'volumes/change.c',
  'volumes/plugins.c',
  'volumes/program.c',
  'volumes/volumes.c',
)
subdir('csi')
