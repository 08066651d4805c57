"""Writers of frames in each layout. They share no code with the readers, so that each checks the other."""
