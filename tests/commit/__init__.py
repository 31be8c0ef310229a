"""The commit protocol on real servers. `simulator` tries it on modelled ones."""
