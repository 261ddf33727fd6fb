mod cluster_file;
mod lifecycle;
mod simulation;
