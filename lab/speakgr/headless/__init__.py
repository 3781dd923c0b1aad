"""Execute notebooks, and write their pages."""

FOR_PAGES = "SPEAKGR_FOR_PAGES"  # set in the kernel whose outputs become the course's pages
