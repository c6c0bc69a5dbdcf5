"""`python -m jaxspeech`."""

from jaxspeech.cli import main

raise SystemExit(main())
