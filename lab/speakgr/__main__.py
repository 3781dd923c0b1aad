import sys

from speakgr.cli import main

sys.exit(main())
