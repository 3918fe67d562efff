"""The tasks. Each is a package, and has an entry here that `registry` imports on demand."""

KINDS = {
    "inpaint": ("inpainting.network:Inpainter", "inpainting.spec:INPAINT"),
    "inpaint-dictionary": (
        "inpainting.network:DictionaryInpainter",
        "inpainting.spec:INPAINT_DICTIONARY",
    ),
    "denoise": ("denoising.gaussian:Denoiser", "denoising.spec:DENOISE"),
    "denoise-blind": ("denoising.blind:BlindDenoiser", "denoising.spec:DENOISE_BLIND"),
    "denoise-dictionary": (
        "denoising.dictionary:DictionaryDenoiser",
        "denoising.dictionary_spec:DENOISE_DICTIONARY",
    ),
    "denoise-self": (
        "denoising.dictionary:SelfSupervisedDenoiser",
        "denoising.dictionary_spec:DENOISE_SELF",
    ),
    "impulse": ("denoising.impulse:ImpulseDenoiser", "denoising.spec:IMPULSE"),
    "impulse-dictionary": (
        "denoising.impulse:DictionaryImpulseDenoiser",
        "denoising.spec:IMPULSE_DICTIONARY",
    ),
    "sense-image": ("sensing.models:ImageSensing", "sensing.spec:SENSE_IMAGE"),
    "sense-speech": ("sensing.models:SpeechSensing", "sensing.spec:SENSE_SPEECH"),
    "mri": ("mri.network:MRINetwork", "mri.spec:MRI"),
    "sharpen": ("sharpening.network:Sharpener", "sharpening.spec:SHARPEN"),
}
"""For each task's name: its `TaskModel` class and its `TaskSpec`, relative to this package."""
