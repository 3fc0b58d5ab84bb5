"""The microscope behind the TCP interface of a Nanonis controller. Nothing here is judged."""
