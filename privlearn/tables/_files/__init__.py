"""The files of τ-ARGUS and sdcTable."""
