skip_paths: [/healthz]
