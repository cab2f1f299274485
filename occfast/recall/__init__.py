"""Robust recall (Kurita, Takahashi and Ikeda, 2002): a memory that restores occluded images, and its classifier."""
