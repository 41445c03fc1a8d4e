"""Who hears it: intake, queue, delivery and sinks."""
