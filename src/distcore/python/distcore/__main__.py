"""``python -m distcore``."""

from distcore.cli import main

raise SystemExit(main())
