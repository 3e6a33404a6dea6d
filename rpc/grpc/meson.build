grpc_types_proto = custom_target(input: 'types.proto', output: protoc_outputs,
                                 command: protoc_command)
generated += grpc_types_proto
