"""From audio and video files to rows, features and transcripts."""
