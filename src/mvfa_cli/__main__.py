"""`python -m mvfa_cli`, which `accelerate launch -m` and `torchrun -m` take."""

from mvfa_cli import main

raise SystemExit(main())
