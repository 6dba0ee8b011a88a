"""Where and how arrays are computed: devices, hosts, batch shapes and precision."""
