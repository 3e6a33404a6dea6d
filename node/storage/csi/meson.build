csi_proto = custom_target(input: 'csi.proto', output: protoc_outputs, command: protoc_command)
generated += csi_proto
