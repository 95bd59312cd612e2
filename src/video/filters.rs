//! What ffmpeg does to each frame before the model sees it. ffmpeg turns it upright by itself.

/// How a high dynamic range video codes brightness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hdr {
    /// SMPTE 2084, as in HDR10.
    Perceptual,
    /// Hybrid log-gamma, as phones record it.
    Hybrid,
}

/// From BT.2020's primaries to BT.709's, in linear light (ITU-R BT.2087).
const NARROWER_GAMUT: &str = "colorchannelmixer=rr=1.6605:rg=-0.5876:rb=-0.0728:gr=-0.1246:gg=1.1329:gb=-0.0083:\
                              br=-0.0182:bg=-0.1006:bb=1.1187";

/// The filter graph that gives every `every`th frame as RGB, with square pixels.
pub fn chain(every: u64, hdr: Option<Hdr>) -> String {
    let select = (every > 1).then(|| format!("select='not(mod(n,{every}))'"));
    let square = "scale=w='max(1,round(iw*sar))':h=ih".to_owned();
    let filters =
        select.into_iter().chain([square]).chain(hdr.map(tone_map)).chain(["format=rgb24".to_owned()]);
    filters.collect::<Vec<_>>().join(",")
}

/// Read as ordinary video, HDR is grey and washed out. ffmpeg's usual cure needs the zimg library, which many builds
/// lack, so this is made of lookup tables, which all have. In an expression, `st` stores a value and `ld` loads it.
fn tone_map(hdr: Hdr) -> String {
    // From the signal, 0 to 1, to light in units of 1,000 cd/m², by the formulas of ITU-R BT.2100.
    let light = match hdr {
        Hdr::Perceptual => {
            "st(0,pow(ld(0),1/78.84375));10*pow(max(ld(0)-0.8359375,0)/(18.8515625-18.6875*ld(0)),1/0.1593017578125)"
        }
        Hdr::Hybrid => {
            "pow(if(lt(ld(0),0.5),ld(0)*ld(0)/3,(exp((ld(0)-0.55991073)/0.17883277)+0.28466892)/12),1.2)"
        }
    };
    // White paper is at 203 cd/m² (ITU-R BT.2408). Up to 0.6 of that, light is kept, and the rest is eased into what
    // room is left. Last comes a display's gamma.
    let shown = "st(0,ld(0)/0.203);pow(if(lt(ld(0),0.6),ld(0),1-0.4*exp((0.6-ld(0))/0.4)),1/2.4)";
    let table = |formula: &str| {
        let channel = |name| format!("{name}='st(0,val/65535);65535*min(1,({formula}))'");
        format!("lutrgb={}", ["r", "g", "b"].map(channel).join(":"))
    };
    format!("format=gbrp16le,{},{NARROWER_GAMUT},{}", table(light), table(shown))
}
